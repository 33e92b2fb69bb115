"""One module or folder for each application. `catalog.py` lists them."""
