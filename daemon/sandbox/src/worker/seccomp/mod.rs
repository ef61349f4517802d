//! Compiles the rules into one classic BPF program.
//!
//! seccompiler gives a filter one action for all of its rules and has no ranges of numbers, so it
//! would take four stacked filters to say this, and every system call would pass through each.

mod rules;

use std::collections::HashMap;
use std::mem::offset_of;

use nix::libc::{
    self, BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, seccomp_data,
    sock_filter,
};

use rules::Condition;
pub use rules::FilterProfile;

/// `AUDIT_ARCH_*`. Both are little-endian, which `emit_load_argument` relies on.
#[cfg(target_arch = "x86_64")]
const NATIVE_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCH: u32 = 0xc000_00b7;

/// The conditions under which one system call is denied, each with its errno.
type DenyList = Vec<(Condition, i32)>;

/// The kernel JIT-compiles the program for each worker and evaluates it once for every syscall number, so it is kept
/// short: a binary search over ranges of numbers.
pub fn compile_filter(caller_is_root: bool, profile: FilterProfile) -> Vec<sock_filter> {
    let mut by_syscall = vec![DenyList::new(); rules::LAST_KNOWN_SYSCALL as usize + 1];
    for rule in rules::list_rules(caller_is_root, profile) {
        by_syscall[rule.syscall as usize].push((rule.condition, rule.errno));
    }
    by_syscall.push(vec![(Condition::Always, libc::ENOSYS)]);
    let mut ranges: Vec<_> = (0..).zip(&by_syscall).collect();
    ranges.dedup_by_key(|(_, deny_list)| *deny_list);

    // Another ABI has different syscall numbers, so the rules would not apply to it.
    let mut program = vec![
        emit_load(offset_of!(seccomp_data, arch)),
        emit_jump(BPF_JEQ, NATIVE_ARCH, 1, 0),
        emit_return(libc::SECCOMP_RET_KILL_PROCESS),
        emit_load(offset_of!(seccomp_data, nr)),
    ];
    // The code for each distinct deny list follows the search, once.
    let search_end = program.len() + ranges.len() - 1;
    let (mut deny_blocks, mut offsets) = (Vec::new(), HashMap::new());
    let mut get_offset = |deny_list| {
        let offset = search_end + deny_blocks.len();
        *offsets.entry(deny_list).or_insert_with(|| {
            deny_blocks.extend(emit_deny_list(deny_list));
            offset
        })
    };
    let ranges: Vec<_> = ranges.into_iter().map(|(first, deny_list)| (first, get_offset(deny_list))).collect();
    emit_binary_search(&ranges, &mut program);
    program.extend(deny_blocks);
    program
}

/// Each range is its first syscall number and the offset of its deny list. Emits `ranges.len() - 1` instructions.
fn emit_binary_search(ranges: &[(u32, usize)], program: &mut Vec<sock_filter>) {
    let (low @ [_, ..], high @ [(boundary, _), ..]) = ranges.split_at(ranges.len() / 2) else { return };
    let next = program.len() + 1;
    let distance = |half: &[(u32, usize)], search_offset| match half {
        [(_, offset)] => offset - next,
        _ => search_offset,
    };
    program.push(emit_jump(BPF_JGE, *boundary, distance(high, low.len() - 1), distance(low, 0)));
    emit_binary_search(low, program);
    emit_binary_search(high, program);
}

/// Every path through these instructions returns.
fn emit_deny_list(deny_list: &DenyList) -> Vec<sock_filter> {
    let mut program = Vec::new();
    for &(condition, errno) in deny_list {
        let (index, mask, test, values) = match &condition {
            Condition::Always => return [program, vec![emit_errno(errno)]].concat(),
            Condition::HasBits(index, bits) => (index, None, BPF_JSET, std::slice::from_ref(bits)),
            Condition::OneOf(index, values) | Condition::NoneOf(index, values) => (index, None, BPF_JEQ, *values),
            Condition::MaskedOneOf(index, mask, values) => (index, Some(*mask), BPF_JEQ, *values),
        };
        program.push(emit_load_argument(*index));
        program.extend(mask.map(|k| sock_filter { code: (BPF_ALU | BPF_AND) as u16, jt: 0, jf: 0, k }));
        // The instruction that returns `errno` follows the last test.
        let allows_matches = matches!(condition, Condition::NoneOf(..));
        for (remaining_count, &value) in (0..values.len()).rev().zip(values) {
            let skips_denial = remaining_count == 0 && !allows_matches;
            program.push(emit_jump(
                test,
                value,
                remaining_count + usize::from(allows_matches),
                usize::from(skips_denial),
            ));
        }
        program.push(emit_errno(errno));
    }
    program.push(emit_return(libc::SECCOMP_RET_ALLOW));
    program
}

/// Loads the low half. The kernel ignores the high half of every argument that a rule tests.
fn emit_load_argument(index: u32) -> sock_filter {
    emit_load(offset_of!(seccomp_data, args) + index as usize * size_of::<u64>())
}

fn emit_load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn emit_jump(test: u32, value: u32, if_true: usize, if_false: usize) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: if_true as u8, jf: if_false as u8, k: value }
}

fn emit_errno(errno: i32) -> sock_filter {
    emit_return(libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn emit_return(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Interprets `program` for a native `syscall` whose arguments all equal `argument`.
    fn run_filter(program: &[sock_filter], syscall: u32, argument: u32) -> u32 {
        let (mut next, mut accumulator) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            let branch = |is_true| usize::from(if is_true { jt } else { jf });
            next += 1;
            match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_JMP | BPF_JEQ => next += branch(accumulator == k),
                code if code == BPF_JMP | BPF_JGE => next += branch(accumulator >= k),
                code if code == BPF_JMP | BPF_JSET => next += branch(accumulator & k != 0),
                code if code == BPF_ALU | BPF_AND => accumulator &= k,
                _ => accumulator = [syscall, NATIVE_ARCH].get(k as usize / 4).copied().unwrap_or(argument),
            }
        }
    }

    #[test]
    fn compiled_filter_matches_the_rules() {
        const X32: u32 = 0x4000_0000;
        let profiles = [FilterProfile::Command, FilterProfile::ReadOnlyCommand, FilterProfile::Worker];
        let truncations = (0..4).map(|mode| (libc::O_TRUNC | libc::O_CLOEXEC | mode) as u32);
        let others = [0, 1, 2, 16, 40, libc::S_ISGID, libc::TIOCSTI as u32, libc::CLONE_NEWUSER as u32];
        for (is_root, profile) in profiles.into_iter().flat_map(|profile| [(true, profile), (false, profile)]) {
            let (rules, program) = (rules::list_rules(is_root, profile), compile_filter(is_root, profile));
            assert!(program.len() <= usize::from(u8::MAX), "the program is too long for 8-bit jump offsets");
            for syscall in 0..=rules::LAST_KNOWN_SYSCALL {
                for argument in truncations.clone().chain(others) {
                    let matching_rule =
                        rules.iter().filter(|rule| rule.syscall as u32 == syscall).find(|rule| match rule.condition {
                            Condition::Always => true,
                            Condition::HasBits(_, bits) => argument & bits != 0,
                            Condition::OneOf(_, values) => values.contains(&argument),
                            Condition::MaskedOneOf(_, mask, values) => values.contains(&(argument & mask)),
                            Condition::NoneOf(_, values) => !values.contains(&argument),
                        });
                    let expected = matching_rule.map_or(libc::SECCOMP_RET_ALLOW, |rule| emit_errno(rule.errno).k);
                    assert_eq!(run_filter(&program, syscall, argument), expected, "call {syscall} with {argument}");
                }
            }
            for unknown in [rules::LAST_KNOWN_SYSCALL + 1, X32, X32 + 1, u32::MAX] {
                assert_eq!(run_filter(&program, unknown, 0), emit_errno(libc::ENOSYS).k);
            }
        }
    }
}
