"""LIBSVM's data, model and range file formats, used by the commands in cusvm_plates.cli."""
