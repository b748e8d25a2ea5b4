from .inspection import dry_run as dry_run
from .options import FollowUps as FollowUps
from .options import Labelling as Labelling
from .options import Settings as Settings
from .phantoms import phantom as phantom
from .pipeline import add as add
from .pipeline import build as build
