#!/bin/sh
# A compiler launcher for CMake. With it, the tests' wheel reuses the objects of the tested build.
command -v ccache >/dev/null || exec "$@"
CCACHE_DIR=${0%/*}/../build/ccache CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 exec ccache "$@"
