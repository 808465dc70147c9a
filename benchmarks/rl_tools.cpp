// Trains rl-tools' PPO on its Pendulum, and prints a last line of JSON. Usage: PROGRAM STEPS SEED
// rl_tools.py builds it, and defines the JAXPG_ macros from the settings that it gives to jaxpg.

#include <chrono>
#include <cstdio>
#include <string>

// The order matters: a template finds only the overloads that were declared before it.
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
#include <rl_tools/rl/utils/evaluation/operations_generic.h>

static unsigned long long blas_multiplications = 0;

#ifdef RL_TOOLS_BACKEND_ENABLE_OPENBLAS
// SciPy's OpenBLAS prefixes its names. Passing each product on also shows how much BLAS really does.
extern "C" decltype(cblas_sgemm) scipy_cblas_sgemm;
extern "C" void cblas_sgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE turn_a, CBLAS_TRANSPOSE turn_b, int m, int n,
                            int k, float alpha, const float* a, int pitch_a, const float* b, int pitch_b,
                            float beta, float* c, int pitch_c) {
    blas_multiplications += 1ULL * m * n * k;
    scipy_cblas_sgemm(order, turn_a, turn_b, m, n, k, alpha, a, pitch_a, b, pitch_b, beta, c, pitch_c);
}
#endif

namespace rl = rl_tools::rl;
namespace ppo = rl::algorithms::ppo;

using Device = rl_tools::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Floats = rl_tools::numeric_types::Policy<float>;
using Pendulum = rl::environments::Pendulum<rl::environments::pendulum::Specification<float, Index>>;

constexpr Index ITERATION_STEPS = JAXPG_NUM_ENVS * JAXPG_ROLLOUT_LENGTH;
constexpr Index EVAL_EPISODES = 256;

// The networks keep rl-tools' default: two hidden layers of 64 ReLUs each.
struct Settings : ppo::loop::core::DefaultParameters<Floats, Index, Pendulum> {
    static constexpr Index N_ENVIRONMENTS = JAXPG_NUM_ENVS;
    static constexpr Index ON_POLICY_RUNNER_STEPS_PER_ENV = JAXPG_ROLLOUT_LENGTH;
    static constexpr Index BATCH_SIZE = ITERATION_STEPS / JAXPG_MINIBATCHES;
    static constexpr Index EPISODE_STEP_LIMIT = Pendulum::EPISODE_STEP_LIMIT;
    static constexpr bool NORMALIZE_OBSERVATIONS = true;
    static constexpr bool NORMALIZE_OBSERVATIONS_CONTINUOUSLY = true;

    struct OPTIMIZER_PARAMETERS : rl_tools::nn::optimizers::adam::DEFAULT_PARAMETERS_PYTORCH<Floats> {
        static constexpr float ALPHA = JAXPG_LEARNING_RATE;
    };
    struct PPO_PARAMETERS : ppo::DefaultParameters<Floats, Index, BATCH_SIZE> {
        static constexpr Index N_EPOCHS = JAXPG_EPOCHS;
        static constexpr float GAMMA = JAXPG_GAMMA;
        static constexpr float LAMBDA = JAXPG_GAE_LAMBDA;
        static constexpr float EPSILON_CLIP = JAXPG_CLIP_EPS;
        static constexpr float ACTION_ENTROPY_COEFFICIENT = JAXPG_ENTROPY_COEF;
        static constexpr float INITIAL_ACTION_STD = JAXPG_INITIAL_STD;
    };
};

using Loop = ppo::loop::core::Config<Floats, Index, Device::SPEC::RANDOM::ENGINE<>, Pendulum, Settings>;
using Evaluation =
    rl::utils::evaluation::Specification<Floats, Index, Pendulum, EVAL_EPISODES, Settings::EPISODE_STEP_LIMIT>;

int main(int argc, char** argv) {
    if (argc != 3) {
        std::fprintf(stderr, "usage: %s STEPS SEED\n", argv[0]);
        return 2;
    }
    const Index budget = std::stoull(argv[1]);
    Device device;
    Loop::State<Loop> state;
    rl_tools::malloc(device, state);
    rl_tools::init(device, state, std::stoull(argv[2]));

    Index steps = 0;
    const auto start = std::chrono::steady_clock::now();
    for (; steps < budget; steps += ITERATION_STEPS) rl_tools::step(device, state);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    const auto in_training = blas_multiplications;

    rl::utils::evaluation::Result<Evaluation> result;
    rl_tools::evaluate(device, state.envs[0], state.ui, rl_tools::get_actor(state), result, state.rng,
                       rl_tools::Mode<rl_tools::mode::Evaluation<>>{});
    std::printf("{\"steps\": %zu, \"steps_per_second\": %f, \"eval_return\": %f, \"blas_multiplications\": %llu}\n",
                steps, steps / seconds.count(), result.returns_mean, in_training);
}
