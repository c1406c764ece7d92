"""Tables as people save them. Cells are read as text, and types are decided over whole columns."""
