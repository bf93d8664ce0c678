"""Divides MAX_JOBS among nvcc's threads, and gives the result to -j and to a pool, as vLLM does."""

import os
import subprocess

threads = int(os.environ.get("NVCC_THREADS", "1"))
jobs = max(1, int(os.environ.get("MAX_JOBS", os.cpu_count())) // threads)
options = [
    "-DCMAKE_JOB_POOL_COMPILE:STRING=compile",
    f"-DCMAKE_JOB_POOLS:STRING=compile={jobs}",
    f"-DCMAKE_CUDA_FLAGS=--threads={threads} -gencode=arch=compute_90,code=sm_90",
]
subprocess.run(["cmake", "-GNinja", "-Bbuild", *options], check=True)
subprocess.run(["cmake", "--build", "build", f"-j={jobs}"], check=True)
