//! The system calls that the standard library lacks.

use std::{io, mem, ptr, time::Duration};

use anyhow::{Result, bail};

#[derive(Clone, Copy)]
pub struct Core(usize);

#[derive(Clone, Copy)]
pub struct Cores {
    pub server: Core,
    pub load: Core,
}

impl Cores {
    /// The first two that this process may use, so `taskset` chooses them.
    pub fn available() -> Result<Self> {
        // SAFETY: all zeroes is the empty set, its size is given, and no index is past its end.
        let allowed: Vec<_> = unsafe {
            let mut set = mem::zeroed();
            checked(libc::sched_getaffinity(0, size_of_val(&set), &mut set))?;
            (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
        };
        let [server, load, ..] = allowed[..] else { bail!("the benchmark needs two cores") };
        Ok(Self { server: Core(server), load: Core(load) })
    }
}

impl Core {
    /// Threads and processes that the calling thread starts later inherit this.
    pub fn pin_this_thread(self) -> io::Result<()> {
        // SAFETY: as above, and the index came from such a set.
        unsafe {
            let mut set = mem::zeroed();
            libc::CPU_SET(self.0, &mut set);
            checked(libc::sched_setaffinity(0, size_of_val(&set), &set))
        }
    }
}

/// User and system time of all of a process's threads. `/proc` would round it to 10 ms.
pub fn cpu_time(process: u32) -> io::Result<Duration> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both calls write only to the variables that they are lent.
    match unsafe { libc::clock_getcpuclockid(process as libc::pid_t, &mut clock) } {
        0 => checked(unsafe { libc::clock_gettime(clock, &mut time) })?,
        code => return Err(io::Error::from_raw_os_error(code)),
    }
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// User and system time of all the children that have ended and been waited for.
pub fn cpu_time_of_ended_children() -> io::Result<Duration> {
    // SAFETY: all zeroes is a valid value, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        checked(libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage))?;
        usage
    };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1_000);
    Ok(duration(usage.ru_utime) + duration(usage.ru_stime))
}

/// By default a thread's timers fire 50 µs late, which an open loop would count as latency.
pub fn sharpen_timers() -> io::Result<()> {
    // SAFETY: this option takes a number and no pointer.
    checked(unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) })
}

pub fn poll(sockets: &mut [libc::pollfd], wait: Duration) -> io::Result<()> {
    let wait = libc::timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos() as _ };
    // SAFETY: the pointer and the length are of one slice.
    match checked(unsafe { libc::ppoll(sockets.as_mut_ptr(), sockets.len() as _, &wait, ptr::null()) }) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
        result => result,
    }
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
