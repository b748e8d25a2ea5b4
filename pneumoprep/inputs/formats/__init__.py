"""One module for each label layout. `layouts.load_layouts` discovers them."""
