//! Applies random commands and edits to a random tree. Undoing to each step must restore that step's snapshot.

use fastrand::Rng;

use super::mutator::{NAMES, RandomMutator, build_mmap_writer, list_seeds};
use super::*;

/// Reduces `snapshot` to what a git patch can express.
fn reduce_to_git_state(mut snapshot: Snapshot) -> Snapshot {
    snapshot.retain(|_, (mode, _)| *mode & 0o170_000 != 0o040_000);
    snapshot.values_mut().for_each(|(mode, _)| *mode &= 0o170_100);
    snapshot
}

#[test]
fn undo_to_each_step_restores_its_snapshot() {
    let tools = build_mmap_writer();
    let mmap_writer = tools.root.join("mapper");
    for seed in list_seeds(24) {
        let fixture = Fixture::with_files(&[]);
        let mut mutator = RandomMutator {
            random: Rng::with_seed(seed),
            root: &fixture.root,
            mmap_writer: Some(&mmap_writer),
            names: NAMES,
        };
        (0..10).for_each(|_| mutator.simulate_command(false));
        fixture.run_shell("cp -R . ../copy");

        let mut session = fixture.start_session("s");
        let mut snapshots = vec![take_snapshot(&fixture.root)];
        for step in 1..=12 {
            if mutator.random.u8(..3) == 0 {
                let (tool, arguments) = mutator.generate_tool_call();
                session.run_file_tool(tool, arguments);
            } else {
                session.run_call(&Scope::Workspace, || mutator.simulate_command(step == 6 && seed % 4 == 0));
            }
            snapshots.push(take_snapshot(&fixture.root));
        }
        let check = |step: usize, phase: &str| {
            assert_snapshots_equal(
                &take_snapshot(&fixture.root),
                &snapshots[step],
                &format!("seed {seed}, {phase} step {step}"),
            );
        };

        fixture.write("../patch", fixture.diff(Span::Unspecified, 0).0);
        let copy = fixture.root.with_file_name("copy");
        // git does not track empty directories.
        take_snapshot(&copy).keys().skip(1).rev().for_each(|path| drop(fs::remove_dir(copy.join(path))));
        run_bash(&copy, &format!("test ! -s ../patch || git apply --whitespace=nowarn ../patch # seed {seed}"));
        assert_snapshots_equal(
            &reduce_to_git_state(take_snapshot(&copy)),
            &reduce_to_git_state(take_snapshot(&fixture.root)),
            &format!("seed {seed}, patch"),
        );

        for step in (0..12).rev() {
            // Undoes to a random earlier step and redoes that, and then undoes one step permanently.
            let earlier_step = mutator.random.usize(..=step);
            let selection = build_selection(Span::AfterStep, earlier_step as u64);
            let dry_run = fixture.undo_with(&selection, UndoOptions { dry_run: true, ..UndoOptions::default() });
            let report = fixture.undo_with(&selection, UndoOptions::default());
            assert_eq!(dry_run, report, "seed {seed}, step {earlier_step}");
            check(earlier_step, "undo several steps to");
            if report.calls.iter().any(|call| !call.undone) {
                fixture.undo(Span::LastUndo, 0);
                check(step + 1, "redo to");
            }
            assert_eq!(fixture.undo(Span::AfterStep, step as u64).conflicts, [], "seed {seed}, step {step}");
            check(step, "undo to");
        }
    }
}
