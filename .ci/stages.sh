# The stages of .ci/run, which sets $work and $cores and puts the environment on the PATH.

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

stage_setup() {
  local package missing=()
  for package in g++ binutils libgtest-dev libbenchmark-dev libgomp1 qemu-user; do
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
  pip install -q --no-compile torch==2.13.0 xgboost-cpu lightgbm
}

stage_format() {
  ruff check .
  ruff format --check .
  sources '*.cpp' '*.hpp' '*.cu' | xargs clang-format --dry-run --Werror
}

# The README's own test command, in a copy of the sources so that it leaves nothing behind. Its
# build also makes the benchmarks and stays for later stages, which saves a second release build.
stage_tests() {
  local command
  command=$(grep -m 1 '^python3 -m venv .*pytest$' README.md)
  sources | xargs cp --parents --preserve=timestamps -t "$work/checkout"
  cd "$work/checkout"
  PIP_QUIET=1 PYTEST_ADDOPTS="-q --durations=5" SKBUILD_BUILD_DIR="$work/release" \
    SKBUILD_CMAKE_DEFINE=FAIRMARGIN_BENCHMARKS=ON bash -c "$command"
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
  sources '*.cpp' | xargs -P "$cores" -n 1 clang-tidy -p "$work/tidy" --quiet
}
