#!/bin/sh
# Runs an nvcc compile through ccache, but takes a hit only if nvcc would read the same headers now.
# ccache compares those that it read last time, and so misses a new one that hides one of them.
#
#     checked-hit.sh SCRATCH OBJECT DEPFILE CCACHE NVCC ARGUMENT...
scratch=$1/$$.headers object=$2 depfile=$3 ccache=$4
shift 4

# With `false` in place of the compiler, only a hit succeeds. It brings the old list of headers.
if CCACHE_PREFIX=false CCACHE_READONLY_DIRECT=1 CCACHE_STATSLOG=/dev/null \
  "$ccache" "$@" >/dev/null 2>&1; then
  rm -f -- "$object"
  # A list's first line names only the object and the source.
  "$@" -M -o "$scratch" >/dev/null 2>&1 &&
    [ "$(sed 1d "$scratch")" = "$(sed 1d <"$depfile")" ] || export CCACHE_RECACHE=1
  rm -f "$scratch"
fi
exec "$ccache" "$@"
