project('kernels', 'cuda')

sources = run_command('sh', '-c', 'echo *.cu', check: true).stdout().split()
folder = import('python').find_installation(pure: false).get_install_dir()
shared_module('kernels', sources, cuda_args: '-arch=sm_80', install: true, install_dir: folder)
