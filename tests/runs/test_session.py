"""How a run's programs are traced and compiled."""

import threading

import jaxpg
from jaxpg.runs import session
from jaxpg.runs.placement import place
from jaxpg.training.population import Population
from tests.runs.tiny import BATCH, TINY

CONFIG = TINY.replace(devices=1, total_steps=4 * BATCH)


def test_the_update_is_traced_once_and_each_program_has_its_name():
    traces = []

    class Counting(jaxpg.PPO):
        def improve(self, *inputs):
            traces.append(1)
            return super().improve(*inputs)

    trainer = jaxpg.make_trainer(CONFIG, algorithm=Counting)
    population = Population(trainer, *place(trainer))
    init = population.init.trace(*population.for_members(population.seeds_and_settings()))
    state = population.placed_shapes(init.out_info)
    advance = population.advance.trace(state, *population.advance_inputs([0], False))
    assert len(traces) == 1
    assert "@jit_init " in init.lower().as_text() and "@jit_advance " in advance.lower().as_text()


def test_with_a_long_step_and_an_idle_core_the_first_row_does_not_wait_for_the_evaluation(
    monkeypatch, tmp_path
):
    has_a_row, lowered = threading.Event(), session.Session._lowered_evaluation

    def after_the_first_row(*inputs):
        compile_it = lowered(*inputs)
        return lambda: has_a_row.wait(60) and compile_it()

    monkeypatch.setattr("jaxpg.envs.vector._LONG_STEP", 0)
    monkeypatch.setattr(session, "usable_cores", lambda: 2)
    monkeypatch.setattr(session.Session, "_lowered_evaluation", after_the_first_row)
    summary = jaxpg.train(CONFIG, tmp_path, callbacks=[lambda row: has_a_row.set()])
    assert summary["finished"] and summary["members"][0]["eval_return"] > 0
