#!/usr/bin/env bash
# Tries the manual's Colab recipe in an environment with Colab's versions:  scripts/try_colab.sh DIR
# The versions are those of googlecolab/backend-info's pip-freeze.txt. It needs micromamba, the models,
# and all that .ci/run installs.
set -euo pipefail
cd "$(dirname "$0")/.."
colab=$(realpath -m "$1")
pip="$colab/bin/python -m pip"
unset PYTHONPATH

if [ ! -x "$colab/bin/ipython" ]; then
  micromamba create -q -y -p "$colab" --override-channels -c conda-forge python=3.13 pip
  $pip install -q torch==2.11.0 torchvision==0.26.0 numpy==2.1.3 transformers==5.21.0 huggingface_hub==1.33.0 \
    ipython==7.34.0 ipykernel==6.17.1 ipywidgets==7.7.1 anywidget==0.9.21 jupyter_client==7.4.9 traitlets==5.7.1 \
    notebook==6.5.7 matplotlib==3.10.0 psutil==5.9.5 openai==2.54.0 setuptools==80.10.2 \
    filelock httpx jinja2 jsonschema lazy-loader nbclient platformdirs protobuf pydantic regex sentencepiece tqdm typer
fi

$pip uninstall -q -y lablib llguidance math-verify
before=$($pip list --format=freeze)
$pip install -q llguidance math-verify
$pip install -q --no-deps "git+file://$PWD"
changed=$(comm -23 <(sort <<<"$before") <($pip list --format=freeze | sort))
[ -z "$changed" ] || { echo "The recipe changed: $changed"; exit 1; }

top=$(mktemp -d)
.venv/bin/python scripts/work_in_colab.py "$colab" "$top"
.venv/bin/python -m lablib grade "$top/work" --out "$top/marks"
cat "$top/marks/grades.csv"
echo "The notebooks, and a picture of each widget, are in $top."
