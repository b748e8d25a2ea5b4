from .attribution import locate as locate
from .evaluation import evaluate as evaluate
from .pipeline import cross as cross
from .pipeline import run as run
from .recipes import Recipe as Recipe
from .results import table as table
