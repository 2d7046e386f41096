#!/usr/bin/env bash
# Prints the path of a CPython of the given version. If none is here, installs one in the given folder.
for candidate in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python "python$1" \
    "$2/conda$1/bin/python"; do
    "$candidate" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null && exit
done
micromamba create -q -y -p "$2/conda$1" -c conda-forge "python=$1" >&2 && echo "$2/conda$1/bin/python"
