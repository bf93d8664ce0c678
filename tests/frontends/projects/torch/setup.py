from glob import glob

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

# A CPU build of torch refuses CUDA sources.
if torch.version.cuda:
    extension = CUDAExtension("kernels", sorted(glob("*.cu")))
else:
    extension = CppExtension("kernels", sorted(glob("*.cpp")))

setup(name="kernels", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
