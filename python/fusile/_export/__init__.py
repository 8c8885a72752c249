"""`fusile.export`. A front end makes a source `Lowered`, and `writing` compiles that to a file."""
