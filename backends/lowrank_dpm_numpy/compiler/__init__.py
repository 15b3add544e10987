"""How kernels are written, compiled and kept between runs."""
