"""Every compiled function: arrays in, arrays out.

Kernels are serial, release the GIL and check no bounds. The floor above validates their input,
gives it one layout and runs them on threads.
"""
