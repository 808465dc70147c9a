#!/usr/bin/env bash
# Install each extra alone into a new environment, and train for a moment.
# Installed together, as for `make test-extras`, they supply each other's missing dependencies.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" # away from the source, so that only the installed package can be imported

train() {
    venv/bin/jaxpg train --env "$1" --env-params max_steps_in_episode=8 --num-envs 4 --rollout-length 8 \
        --total-steps 64 --eval-episodes 2 --out "runs/$1" "${@:2}"
}

for extra in "$@"; do
    echo "== $extra"
    "${PYTHON:-python3}" -m venv venv
    venv/bin/python -m pip install --quiet --no-compile "$source[$extra]"
    case $extra in
    brax) train brax/inverted_pendulum ;;
    playground)
        train playground/CartpoleBalance
        train playground/CartpoleSwingup --env-options impl=warp
        train brax/inverted_pendulum # it brings Brax, which must then work too
        ;;
    craftax) train craftax/Craftax-Classic-Symbolic-v1 ;;
    jumanji) train jumanji/Game2048-v1 ;;
    pgx)
        train pgx/tic_tac_toe
        venv/bin/jaxpg render runs/pgx/tic_tac_toe --out game.gif
        ;;
    jaxmarl)
        train jaxmarl/MPE_simple_spread_v3
        venv/bin/jaxpg render runs/jaxmarl/MPE_simple_spread_v3 --out team.gif
        ;;
    pettingzoo)
        train mpe2.simple_spread_v4:parallel_env --critic-keys world_state
        venv/bin/jaxpg render runs/mpe2.simple_spread_v4:parallel_env --out team.gif
        ;;
    gym)
        train gym/LunarLander-v3
        train gym/Hopper-v5
        ;;
    atari) train gym/ALE/Pong-v5 ;;
    envpool) train envpool/CartPole-v1 ;;
    onnx)
        train CartPole-v1
        venv/bin/jaxpg export runs/CartPole-v1 --out policy.onnx
        ;;
    wandb)
        WANDB_MODE=offline WANDB_ERROR_REPORTING=false train CartPole-v1 --wandb
        ls runs/CartPole-v1/wandb/latest-run/*.wandb # a tracker that fails only warns
        ;;
    bench)
        train CartPole-v1
        venv/bin/python -c "import rejax"
        ;;
    video)
        train CartPole-v1
        venv/bin/jaxpg render runs/CartPole-v1 --out pole.mp4
        ;;
    sb3) venv/bin/python -c "import stable_baselines3" ;;
    sbx) venv/bin/python -c "import sbx" ;;
    rltools) PYTHONPATH=$source venv/bin/python -m benchmarks.rl_tools --rounds 1 ;;
    *) train CartPole-v1 ;;
    esac
    rm -rf venv runs
done
echo "Each of these trains when installed alone: $*"
