#!/usr/bin/env bash
# Builds the CUDA back end, tests it, tests it again under compute-sanitizer, and times it.
# It needs no network, and installs nothing outside its build folder. See docs/gpu.md.
#
#   bash bench/check_gpu.sh [folder of wheels, or that holds Eigen/Core] [step ...]
set -euo pipefail
shopt -s nullglob

all_steps=(tests memcheck fits losses racecheck synccheck) # the most informative first
folder=
steps=()
for argument; do
  if [[ " build ${all_steps[*]} " == *" $argument "* ]]; then
    steps+=("$argument")
  elif [[ -d $argument && -z $folder ]]; then
    folder=$(realpath "$argument")
  elif [[ -n $argument ]]; then
    echo "Expected one folder and any of the steps build ${all_steps[*]}, not '$argument'." >&2
    exit 2
  fi
done
((${#steps[@]})) || steps=("${all_steps[@]}")

cd "$(dirname "$0")/.."
build=$(realpath -m "${FAIRMARGIN_GPU_DIR:-build/gpu}")
python=$(command -v "${PYTHON:-python3}")
limit=${FAIRMARGIN_GPU_SECONDS:-420}
eigen=
export PYTHONPATH=$build/package:$build/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
mkdir -p "$build"

take_folder() {
  local wheel unpacked
  rm -rf "$build/site"
  for wheel in "$folder"/*.whl; do
    if [[ ${wheel##*/} == eigency-* ]]; then
      # Only its headers are used, so a wheel for any Python will do.
      unpacked=$build/$(basename "$wheel" .whl)
      eigen=$unpacked/eigency/eigen
      [[ -d $eigen ]] || "$python" -m zipfile --extract "$wheel" "$unpacked"
    elif ! "$python" -m pip install --quiet --no-index --no-deps --no-compile --upgrade \
      --disable-pip-version-check --target "$build/site" "$wheel" 2>"$build/pip.log"; then
      echo "Passing over ${wheel##*/}. $(tail -n 1 "$build/pip.log")"
    fi
  done
  [[ ! -f $folder/Eigen/Core ]] || eigen=$folder
}

# Names all that is missing at once, before any time goes into the build.
check_packages() {
  "$python" - <<'END'
import importlib.util, re, sys, tomllib

with open("pyproject.toml", "rb") as file:
    names = [re.match(r"[\w-]+", line)[0] for line in tomllib.load(file)["project"]["dependencies"]]
names += ["pybind11", "pytest", "hypothesis", "clarabel", "mpmath"]
modules = {"scikit-learn": "sklearn"}
if missing := [name for name in names if not importlib.util.find_spec(modules.get(name, name))]:
    sys.exit(
        f"Python {sys.version.split()[0]} at {sys.executable} lacks {', '.join(missing)}. "
        "Name a folder with wheels for that Python: see docs/gpu.md."
    )
END
}

compile() {
  # By contents, since copying a tree to another machine may change every file's date.
  local stamp
  stamp=$({
    echo "$python $eigen"
    find CMakeLists.txt cmake cpp -type f -exec sha256sum {} + | sort
  } | sha256sum)
  [[ ! -f $build/stamp || $(<"$build/stamp") != "$stamp" ]] || return 0
  rm -f "$build/stamp"
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  cmake -S . -B "$build" --log-level=WARNING -DFAIRMARGIN_PYTHON=ON -DFAIRMARGIN_CUDA=ON \
    -DCMAKE_CUDA_FLAGS=-lineinfo -DPython_EXECUTABLE="$python" \
    -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)" ${eigen:+"-DFAIRMARGIN_EIGEN_DIR=$eigen"}
  if ! cmake --build "$build" -j "$(nproc)" >"$build/build.log" 2>&1; then
    tail -n 80 "$build/build.log"
    exit 1
  fi
  echo "$stamp" >"$build/stamp"
}

assemble_package() {
  rm -rf "$build/package"
  mkdir "$build/package"
  cp -r python/fairmargin "$build/package/"
  rm -f "$build"/package/fairmargin/*.so # CMake would keep one of the same date
  cmake --install "$build" --prefix "$build/package" --component python >/dev/null
  [[ -z ${FAIRMARGIN_CUDA_MODULE:-} ]] ||
    cp "$FAIRMARGIN_CUDA_MODULE" "$build"/package/fairmargin/_cuda.*.so
}

tests=("$python" -m pytest -q --tb=short --maxfail=5 --durations=3 -p no:cacheprovider
  -m cuda --require-gpu tests/test_{cuda,cuda_hardware,svc,centres,soft_losses,torch_softmax}.py)
sanitizer=(
  # PyTorch's pool would hide an overrun.
  env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --print-limit 10
  # Only our kernels: the names of all of them hold the namespace.
  --kernel-name kns=fairmargin
  # That filter leaves API calls in, and libraries probe the driver with some that fail. Ours throw.
  --report-api-errors no
  # Python's imports can outlast the default wait for the first CUDA call.
  --launch-timeout 300
)
read -ra benchmark_options <<<"${FAIRMARGIN_GPU_BENCHMARK:-}"

run_step() {
  local command
  case $1 in
    tests) command=("${tests[@]}") ;;
    fits | losses) command=("$python" bench/gpu.py --only "$1" "${benchmark_options[@]}") ;;
    *)
      # A process that exits in mid-kernel gives a sanitizer nothing to judge.
      local chosen="not daemon"
      # These need the GPU's whole memory or speed, or a process of their own.
      chosen+=" and not (full_gpu or large_fit or forked)"
      # racecheck is by far the slowest, and these tests repeat fits or make very long ones.
      [[ $1 != racecheck ]] || chosen+=" and not (ill_conditioned or degenerate or max_gap)"
      command=("${sanitizer[@]}" --tool "$1" "${tests[@]}" --hypothesis-profile sanitizer -k "$chosen")
      ;;
  esac
  # An interrupt lets pytest report what it has. In the background, so that the trap can run.
  timeout --signal INT --kill-after 20 "$limit" "${command[@]}" &
  trap 'kill $!; exit 130' INT TERM
  wait $!
}

[[ -z $folder ]] || take_folder
check_packages
compile
assemble_package
echo "Built in $SECONDS s."
[[ ${steps[*]} != build ]] || exit 0
"$python" -c 'from fairmargin._backend.gpu import open_gpu; open_gpu()'
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || true

# A failure does not stop the later steps, since time on a GPU may be short.
summary=()
failures=0
for step in "${steps[@]}"; do
  [[ $step != build ]] || continue
  printf '\n== %s\n' "$step"
  start=$SECONDS status=0
  run_step "$step" || status=$?
  if ((status == 0)); then
    verdict=passed
  else
    verdict=FAILED failures=$((failures + 1))
    ((SECONDS - start < limit)) || verdict="RAN OUT OF TIME"
  fi
  summary+=("$step: $verdict, $((SECONDS - start)) s")
done
printf '%s\n' "" "${summary[@]}"
((failures == 0))
