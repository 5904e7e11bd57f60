# How docker/check builds and runs an image with Docker. Source this file.

# build_image RELEASE IMAGE OPTION... CONTEXT. The Dockerfile names its own base image.
build_image() { docker build --tag "$2" "${@:3}"; }

# run_in IMAGE CMD...
run_in() { docker run --rm "${test_settings[@]}" "$@"; }
run_on_gpu() { docker run --rm --gpus all "${test_settings[@]}" "$@"; }
reaches_gpu() { run_on_gpu "$1" nvidia-smi --list-gpus >/dev/null 2>&1; }
