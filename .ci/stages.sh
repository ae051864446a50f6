# The stages of .ci/run, which sets $work and $cores and puts the environment on the PATH.

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

stage_setup() {
  local package missing=()
  for package in g++ binutils chromium libgtest-dev libbenchmark-dev libgomp1 qemu-user; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
  fi
  [[ -d $work/checkout/.venv ]] || python3 -m venv "$work/checkout/.venv"
  pip install -q -r .ci/tools.txt
}

stage_extras() {
  pip install -q torch==2.13.0 xgboost-cpu lightgbm 'dask[array,dataframe,distributed]' \
    playwright 'mkdocs>=1.6,<2' mkdocs-material 'mkdocstrings[python]'
}

stage_format() {
  ruff check .
  ruff format --check .
  sources '*.cpp' '*.hpp' '*.h' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror
}

stage_layers() {
  PYTHONPATH=python lint-imports --no-cache
  python .ci/check_includes.py
  # A private module belongs in a layer's folder, unless pickles name it.
  (($(sources 'python/fairmargin/_*' | grep -cE '^python/fairmargin/_[a-z][^/]*$') <= 10))
}

stage_links() {
  python docs/scripts/check_links.py
}

# The README's own test command, in the unpacked sdist, which shows that to be complete. Its build
# also makes the benchmarks and stays for later stages, which saves a second release build.
stage_tests() {
  local command
  command=$(grep -m 1 '^python3 -m venv .*pytest$' README.md)
  rm -rf "$work/dist"
  python -m build --sdist --no-isolation --outdir "$work/dist" >/dev/null
  cd "$work/checkout"
  find . -mindepth 1 -maxdepth 1 ! -name .venv -exec rm -rf {} +
  # An sdist's files all bear one old date, which would hide changes from a kept build.
  tar --extract --touch --strip-components=1 --file "$work"/dist/*.tar.gz
  PIP_QUIET=1 PYTEST_ADDOPTS="-q --durations=5 -n $cores --dist worksteal" SKBUILD_BUILD_DIR="$work/release" \
    SKBUILD_CMAKE_DEFINE=FAIRMARGIN_BENCHMARKS=ON bash -c "$command"
}

# The oldest version of each dependency and extra.
stage_oldest_setup() {
  local environment=$work/oldest
  uv venv --quiet --clear --python "$(command -v python)" "$environment"
  uv pip compile --quiet --resolution lowest-direct --no-deps --no-strip-extras --no-annotate \
    --no-header --extra={dask,lightgbm,onnx,plot,torch,xgboost} pyproject.toml | tee "$work/oldest.txt"
  uv pip install --quiet --python "$environment" -r "$work/oldest.txt" -r pyproject.toml --extra test
}

# Tests the wheel that `tests` has built. The files left out hold the same compiled core to its
# optima and its error rates, which no dependency's version changes.
stage_oldest() {
  local package environment=$work/oldest
  package=$(python -c 'import fairmargin; print(*fairmargin.__path__)')
  cp -r "$package" "$environment"/lib/python*/site-packages/
  cd "$work/checkout"
  env -u FAIRMARGIN_DATA OMP_NUM_THREADS=1 "$environment/bin/python" -m pytest -q -r fE \
    -n "$cores" --dist worksteal --hypothesis-profile brief --ignore-glob '*_experiments.py' \
    --ignore=tests/test_{centres,confidence,degenerate,linear,losses,many_classes,max_gap}.py \
    --ignore=tests/test_{new_rows,nystroem,out_of_fold,reference,rule_optimum,sparse_models,svc}.py
}

# Some libraries' latest releases need a newer Python.
stage_newest_setup() {
  local environment=$work/newest
  rm -rf "$environment"
  MAMBA_ROOT_PREFIX=$work/mamba micromamba create --quiet --yes --prefix "$environment" \
    --override-channels --channel conda-forge python
  uv pip install --quiet --python "$environment/bin/python" --only-binary :all: \
    -r pyproject.toml xgboost-cpu lightgbm pandas polars pyarrow \
    clarabel fairlearn hypothesis matplotlib pytest pytest-xdist skops
}

# Reuses the core of `tests`, so only the bindings are compiled again. That build's cache names
# folders that pip has since deleted, so Eigen, pybind11 and Ninja are given anew.
stage_newest() {
  local eigen environment=$work/newest
  eigen=$(python -c 'import eigency; print(*eigency.__path__)')
  cmake -S "$work/checkout" -B "$work/release" --log-level=WARNING -U '*Python*' -U '*PYTHON*' \
    -DPython_EXECUTABLE="$environment/bin/python" -DFAIRMARGIN_PYTHON=ON \
    -DFAIRMARGIN_EIGEN_DIR="$(dirname "$(find "$eigen" -type d -name Eigen)")" \
    -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" -DCMAKE_MAKE_PROGRAM="$(command -v ninja)"
  ninja -C "$work/release" --quiet _core
  local packages=("$environment"/lib/python3.*/site-packages)
  cp -r "$work/checkout/python/fairmargin" "$packages"
  cmake --install "$work/release" --component python --prefix "$packages" >/dev/null
  "$environment/bin/python" --version
  uv pip list --quiet --python "$environment/bin/python" | grep -E '^(xgboost|lightgbm|pandas|scikit)'
  cd "$work/checkout"
  env -u FAIRMARGIN_DATA OMP_NUM_THREADS=1 "$environment/bin/python" -m pytest -q -r fE \
    -n "$cores" --hypothesis-profile brief tests/test_{booster*,classifier_cv,folds,saved_models}.py \
    tests/test_{fair_boosters,search*,sklearn,wrapped_learners}.py
}

stage_contents() {
  sources | python .ci/check_contents.py "$work"/dist/*.tar.gz
}

# The package is moved before use, since it must not depend on where it was installed.
stage_cmake_package() {
  rm -rf "$work/prefix" "$work/example"
  cmake --install "$work/release" --component cpp --prefix "$work/staged" >/dev/null
  mv "$work/staged" "$work/prefix"
  cmake -S examples/cpp -B "$work/example" -G Ninja --log-level=WARNING \
    -DCMAKE_PREFIX_PATH="$work/prefix"
  ninja -C "$work/example" --quiet
  "$work/example/equal_opportunity"
}

stage_blocks() {
  python docs/scripts/run_blocks.py --prefix "$work/prefix"
}

stage_site() {
  mkdocs build --strict --site-dir "$work/site"
}

stage_doctests() {
  cd "$work"
  pytest -q --doctest-modules --pyargs fairmargin
}

stage_examples() {
  local example
  for example in examples/*.py; do
    if [[ -z ${FAIRMARGIN_DATA:-} ]] && grep -q FAIRMARGIN_DATA "$example"; then
      echo "$example: skipped, as it needs FAIRMARGIN_DATA"
    else
      echo "$example"
      MPLBACKEND=agg python "$example"
    fi
  done
}

stage_types() {
  mypy --cache-dir "$work/mypy"
}

# The linker may give baseline callers any shared symbol of these objects, wide instructions and
# all. DW.ref.* is a pointer for unwinding, not code.
stage_symbols() {
  [[ $(uname -m) == x86_64 ]] || return 0
  local symbols
  symbols=$(find "$work/release" -path '*fairmargin_simd_Avx*' -name '*.o' -print0 |
    xargs -0 nm --defined-only --extern-only --demangle --print-file-name)
  grep -c '::compiled_for<' <<<"$symbols"
  ! grep -v -e '::compiled_for<(fairmargin::InstructionSet)[12]>()$' -e ' DW\.ref\.' <<<"$symbols"
}

stage_benchmarks() {
  "$work/release/bench/cpp/fairmargin_benchmarks" --benchmark_list_tests | wc -l
}

stage_old_cpu() {
  [[ $(uname -m) == x86_64 ]] || return 0
  # A forced OpenBLAS kernel would be one for the real CPU.
  env -u OPENBLAS_CORETYPE qemu-x86_64 -cpu Nehalem "$(command -v python)" .ci/fit_without_avx.py
}

# Builds and runs the C++ tests: NAME FLAGS FILTER. Debug information would double the build time,
# and GCC wrongly finds uninitialised values in Eigen once it is instrumented.
sanitized_tests() {
  cmake -S . -B "$work/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
    -DFAIRMARGIN_TESTS=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
    -DCMAKE_CXX_FLAGS="-O1 -Wno-maybe-uninitialized $2"
  ninja -C "$work/$1" -j "$cores" --quiet fairmargin_tests
  "$work/$1/cpp/fairmargin_tests" --gtest_brief=1 --gtest_filter="$3"
}

stage_asan() {
  # Checks of alignment and null pointers multiply Eigen's code; ASan still catches a null access.
  sanitized_tests asan "-fsanitize=address,undefined -fno-sanitize=alignment,null,vptr \
-fno-sanitize-recover=all --param=asan-instrumentation-with-call-threshold=0 \
-D_GLIBCXX_ASSERTIONS" '*'
}

stage_tsan() {
  TSAN_OPTIONS=halt_on_error=1 sanitized_tests tsan "-fsanitize=thread -DNDEBUG" '*Thread*'
}

stage_tidy() {
  cmake -S . -B "$work/tidy" -G Ninja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DFAIRMARGIN_PYTHON=ON -DFAIRMARGIN_TESTS=ON -DFAIRMARGIN_BENCHMARKS=ON \
    -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
  local merged source
  merged=$(find "$work/tidy" -name 'unity_*.cxx')
  for source in $(sources '*.cpp'); do
    grep -qF "/$source\"" $merged || echo "$source"
  done | cat <(echo "$merged") - |
    xargs -P "$cores" -n 1 clang-tidy -p "$work/tidy" --config-file=.clang-tidy --quiet
}
