"""How kernels are compiled and cached, and the record arrays that they take."""
