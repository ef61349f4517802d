//! Times candidates in interleaved rounds, so that changes in machine load affect all of them equally.

use std::{
    env,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

const MAX_ROUNDS: usize = 25;

type Operation<'a> = Box<dyn FnMut() + 'a>;

pub struct Comparison<'a> {
    title: String,
    /// The delay between two runs. An agent's calls are far more than a few milliseconds apart.
    pause: Duration,
    candidates: Vec<(&'a str, Operation<'a>)>,
}

impl<'a> Comparison<'a> {
    pub fn new(title: impl Into<String>, pause: Duration) -> Self {
        Self { title: title.into(), pause, candidates: Vec::new() }
    }

    pub fn add(&mut self, name: &'a str, operation: impl FnMut() + 'a) -> &mut Self {
        self.candidates.push((name, Box::new(operation)));
        self
    }

    pub fn add_command(&mut self, name: &'a str, mut command: Command) -> &mut Self {
        if !is_installed(command.get_program().to_str().unwrap()) {
            println!("({name} is not installed)");
            return self;
        }
        command.stdout(Stdio::null()).stderr(Stdio::inherit());
        self.add(name, move || assert!(command.status().unwrap().success(), "{command:?}"))
    }

    pub fn run(&mut self, run_count: usize) {
        let rounds = run_count.min(MAX_ROUNDS);
        let mut times = vec![Vec::new(); self.candidates.len()];
        for _ in 0..rounds {
            for ((_, operation), times) in self.candidates.iter_mut().zip(&mut times) {
                operation();
                let measure = |_| {
                    thread::sleep(self.pause);
                    let start = Instant::now();
                    operation();
                    start.elapsed()
                };
                times.push(get_median((0..run_count.div_ceil(rounds)).map(measure).collect()));
            }
        }
        print_round_report(&self.title, self.candidates.iter().map(|(name, _)| *name).zip(times));
    }
}

pub fn get_median<T: PartialOrd + Copy>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).unwrap());
    values[values.len() / 2]
}

pub fn print_report<'a>(title: &str, rows: impl IntoIterator<Item = (&'a str, Duration)>) {
    print_round_report(title, rows.into_iter().map(|(name, duration)| (name, vec![duration])));
}

/// Prints each row's median and its ratio to the first row. Ratios are computed per round, so that drift cancels.
pub fn print_round_report<'a>(title: &str, rows: impl IntoIterator<Item = (&'a str, Vec<Duration>)>) {
    println!("\n{title}");
    let mut baseline = None;
    for (name, durations) in rows {
        let rounds = durations.iter().zip(baseline.get_or_insert_with(|| durations.clone()));
        let ratio = get_median(rounds.map(|(durations, baseline)| durations.div_duration_f64(*baseline)).collect());
        println!("  {name:<44}{:>10.3} ms{ratio:>9.2}x", get_median(durations).as_secs_f64() * 1e3);
    }
}

pub fn is_installed(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap()).any(|directory| directory.join(program).is_file())
}
