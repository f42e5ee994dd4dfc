#!/usr/bin/env bash
# Tries the course on a Windows Python under Wine, as a user whose folder has a space and an accent.
#
#   scripts/try_windows.sh DIR            set up, then the plain tests, update, and every lesson at the quick size
#   scripts/try_windows.sh DIR WORDS      one `python start.py WORDS`
#
# It needs root on Debian 12, micromamba, and the models. Wine shows faults of paths, encodings, processes and
# locks. It says nothing of speed, nor of what only Windows itself does.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
top=$(realpath -m "$1")
shift
models=${HF_HOME:-$HOME/.cache/huggingface}
unset PYTHONPATH
export LANG=C.UTF-8 USER="un élève" WINEPREFIX=$top/drive WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d"
course="$WINEPREFIX/drive_c/users/$USER/my course"

windows() { wine "$@" </dev/null 2>&1 | cat; } # Python under Wine needs its output to be a pipe

if [ ! -e "$top/py/Lib/site-packages/torch" ]; then
  apt-get install -y -qq --no-install-recommends wine wine64 binutils-mingw-w64-x86-64
  micromamba create -q -y -p "$top/py" --platform win-64 --override-channels -c conda-forge python=3.12
  python3 -m venv "$top/tools" && "$top/tools/bin/pip" install -q uv
  "$top/tools/bin/uv" pip install -q --target "$top/py/Lib/site-packages" --python-version 3.12 \
    --python-platform windows torch==2.13.0 -r "$checkout/pyproject.toml"
fi

if [ ! -d "$WINEPREFIX" ]; then # what Wine 8 lacks, and Windows has
  windows winecfg -v win10
  # All of Microsoft's runtime. With Wine's C++ half over Microsoft's C half, an error in torch damages the heap.
  for dll in ucrtbase vcruntime140 vcruntime140_1 msvcp140 msvcp140_atomic_wait concrt140; do
    windows reg add 'HKCU\Software\Wine\DllOverrides' /v $dll /d native,builtin /f
  done
  echo 'import os; os.environ["KMP_AFFINITY"] = "disabled"' >"$top/py/Lib/sitecustomize.py"
  rm -f "$top/py/DLLs/_wmi.pyd"
  sed -i 's/hasattr(_winapi, "CopyFile2")/False/' "$top/py/Lib/shutil.py"
  cp "$top"/py/Library/bin/*.dll "$top/py/DLLs/"
  printf '%s\n' "LIBRARY bcryptprimitives.dll" EXPORTS "ProcessPrng=advapi32.SystemFunction036" >"$top/random.def"
  x86_64-w64-mingw32-as /dev/null -o "$top/random.o"
  x86_64-w64-mingw32-ld "$top/random.o" "$top/random.def" --shared --entry=0 \
    -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
fi

mkdir -p "$course"
(cd "$checkout" && git ls-files -z | tar --null -T - -c) | tar -x -C "$course"
cd "$course"
export HF_HOME=Z:$models HF_HUB_OFFLINE=1 LABLIB_TORCH=own LABLIB_SIZE=quick
start() { windows "$top/py/python.exe" start.py "$@"; }

if [ $# -gt 0 ]; then
  start "$@"
else
  start init work
  start update work
  start test
  start run
fi
