import asyncio


def test_branches_inherit_turn_state_and_merge_new_results(harness):
    harness.run_cell("rows = [1]; rate = 10")
    harness.run_turn("def get_hundred(): return 100")
    harness.begin_turn()
    harness.run_step("rows.append(2); base = 5; open('base.txt', 'w').write('b')")
    codes = [
        "import math\nresult = sum(rows) + get_hundred(); rows.append('mine')\n"
        "def scaled(x): return math.floor(x * rate)",
        "result = base + len(open('base.txt').read())\nfor i in range(2): pass",
    ]

    async def run_and_merge_branches():
        branches = await asyncio.gather(*(harness.working_copy.create_branch() for _ in codes))
        try:
            save_result = "\nopen('out.csv', 'w').write(str(result))"
            results = await asyncio.gather(
                *(
                    branch.run(code + save_result, lambda _: None)
                    for branch, code in zip(branches, codes, strict=True)
                )
            )
            assert [result.execution.status for result in results] == ["ok", "ok"], results
            return [" ".join((await harness.working_copy.merge_branch(branch)).notes) for branch in branches]
        finally:
            await asyncio.gather(*(branch.close() for branch in branches))

    first, second = harness.run_sync(run_and_merge_branches())
    assert "result, scaled" in first and "as you have them: rows" in first
    assert "result_2" in second and "out_2.csv" in second
    print_state = "print(result, result_2, rows, scaled(1.25), open('out_2.csv').read())"
    assert harness.run_step(print_state).text == "103 6 [1, 2] 12 6"
    harness.run_sync(harness.working_copy.rollback_step())
    assert harness.run_step(print_state).text == "103 6 [1, 2] 12 6"
    changes = harness.apply_proposal(harness.propose_changes())
    assert set(changes) == {
        "rows",
        "base",
        "result",
        "result_2",
        "scaled",
        "base.txt",
        "out.csv",
        "out_2.csv",
    }
