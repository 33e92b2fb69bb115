"""The settings: their schema and checks, the lookup of names, and the plan made from them."""
