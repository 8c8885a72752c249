"""`fusile.export`. A front end turns a source into a `Lowered`, which `writing` compiles."""
