# The CUDA stage of .ci/run. It needs no GPU. The modules link nothing of the core, so they are
# built alone and loaded beside the package that the `tests` stage has installed.

stage_cuda() {
  if ! command -v nvcc >/dev/null; then
    echo "Skipped, as there is no nvcc. The asan stage still runs the kernels on the emulator."
    return 0
  fi
  local modules=$work/cuda/cpp/cuda architecture
  cmake -S . -B "$work/cuda" -G Ninja --log-level=WARNING -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
    -DFAIRMARGIN_CUDA=ON -DFAIRMARGIN_PYTHON=ON -DCMAKE_CXX_FLAGS_RELEASE=-O2 \
    -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
  ninja -C "$work/cuda" -j "$cores" --quiet _cuda emulated_cuda
  for architecture in sm_80 sm_90; do
    grep -qa -e "-arch $architecture" "$modules"/_cuda.*.so
  done
  FAIRMARGIN_CUDA_MODULE=$(echo "$modules"/_cuda.*.so) \
    pytest -q -p no:cacheprovider -m 'not cuda' tests/test_cuda.py
  FAIRMARGIN_CUDA_MODULE=$modules/emulated_cuda.so \
    pytest -q -p no:cacheprovider -m cuda --require-gpu \
    tests/test_{cuda,svc,centres,soft_losses,torch_softmax}.py
}
