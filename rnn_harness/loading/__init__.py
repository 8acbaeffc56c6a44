"""--load: from the files that people have to a layer, its inputs and perhaps its outputs."""
