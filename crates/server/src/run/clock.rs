//! The scheduler's time. It only elapses, so setting the system's clock ends nothing early and holds nothing up.
//!
//! Each commit stores a reading, from which the next term carries on: by the machine's uptime if it has not booted
//! since, and otherwise by the system's clock, but never backwards.

use std::time::{Duration, SystemTime};

use stook_core::{Span, Time};
use stook_store::ClockReading;

/// A smaller difference from the system's clock is taken for the delay between reading the two.
const LEAST_STEP: Duration = Duration::from_millis(100);

/// What the machine says of the time.
#[derive(Debug, Clone, Copy)]
struct Machine {
    system: Time,
    uptime: Duration,
}

impl Machine {
    fn read() -> Self {
        loop {
            let (before, system) = (uptime(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            if uptime() - before < LEAST_STEP / 10 {
                return Self { system: Time::default() + system, uptime: before };
            }
        }
    }
}

pub struct Clock {
    reading: ClockReading,
}

impl Clock {
    pub fn resume(last: ClockReading) -> Self {
        let clock = Self::resume_on(last, boot(), Machine::read());
        stook_wire::clock::set_offset(clock.reading.offset);
        clock
    }

    fn resume_on(last: ClockReading, boot: u64, machine: Machine) -> Self {
        let time = match boot != 0 && boot == last.boot {
            true => last.booted_at + machine.uptime,
            // The clock may have been mended since, or be another machine's, which was never off.
            false => std::cmp::min_by_key(
                Time(machine.system.0.saturating_sub_signed(last.offset)),
                machine.system,
                |time| time.0.abs_diff(last.time.0),
            ),
        };
        let time = time.max(last.time);
        Self { reading: ClockReading { time, offset: last.offset, boot, booted_at: time - machine.uptime } }
    }

    pub fn now(&self) -> Time {
        self.reading.booted_at + uptime()
    }

    /// Also has the times that people see follow the system's clock.
    pub fn read(&mut self) -> ClockReading {
        if let Some(step) = self.follow(Machine::read()) {
            stook_wire::clock::set_offset(self.reading.offset);
            let (way, span) = (if step > 0 { "forward" } else { "back" }, Duration::from_micros(step.unsigned_abs()));
            tracing::info!("the system's clock went {way} by {}; no timer is affected", Span(span));
        }
        self.reading
    }

    /// The microseconds by which the system's clock was set, if it was.
    fn follow(&mut self, machine: Machine) -> Option<i64> {
        self.reading.time = self.reading.booted_at + machine.uptime;
        let step = machine.system.0 as i64 - self.reading.time.0 as i64 - self.reading.offset;
        let stepped = Duration::from_micros(step.unsigned_abs()) >= LEAST_STEP;
        stepped.then(|| {
            self.reading.offset += step;
            step
        })
    }
}

/// Unlike `Instant`, it counts a suspend, in which the work on other machines goes on.
#[cfg(target_os = "linux")]
fn uptime() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default()
}

#[cfg(not(target_os = "linux"))]
fn uptime() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

/// Tells this boot of this machine from any other. 0 where the system does not say.
fn boot() -> u64 {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    id.replace('-', "").get(..16).and_then(|half| u64::from_str_radix(half, 16).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(system: u64, uptime: u64) -> Machine {
        Machine { system: Time::from_secs(system), uptime: Duration::from_secs(uptime) }
    }

    /// The scheduler's time and the offset, in seconds.
    fn follow(clock: &mut Clock, machine: Machine) -> (u64, i64) {
        clock.follow(machine);
        (clock.reading.time.0 / 1_000_000, clock.reading.offset / 1_000_000)
    }

    #[test]
    fn steps_change_only_the_offset_and_a_suspend_is_elapsed_time() {
        let mut clock = Clock::resume_on(ClockReading::default(), 1, machine(9000, 10));
        let readings = [(9001, 11), (20_002, 12), (9003, 13), (4, 14), (9005, 15), (9505, 515)];
        assert_eq!(
            readings.map(|(system, uptime)| follow(&mut clock, machine(system, uptime))),
            [(9001, 0), (9002, 11_000), (9003, 0), (9004, -9000), (9005, 0), (9505, 0)]
        );
    }

    #[test]
    fn the_next_term_carries_on_from_the_last_reading() {
        let mut clock = Clock::resume_on(ClockReading::default(), 1, machine(9000, 10));
        follow(&mut clock, machine(9110, 20));
        let resumed = |boot, machine| follow(&mut Clock::resume_on(clock.reading, boot, machine), machine);
        assert_eq!(resumed(1, machine(50_000, 30)), (9020, 40_980), "the clock was set while no server ran");
        assert_eq!(resumed(2, machine(9170, 5)), (9070, 100), "a boot that took a minute");
        assert_eq!(resumed(2, machine(9013, 5)), (9013, 0), "a failover to a machine whose clock is right");
        assert_eq!(resumed(2, machine(5, 5)), (9010, -9005), "a boot without a clock");
    }
}
