//! The threads that do the work.
//!
//! Small objects are many short steps, and threads that sit half idle spend their time waking each other. So those run
//! on half the cores. Writing the parts of large files keeps a thread busy, and gets every core.

use std::{num::NonZero, sync::OnceLock};

use store::Result;
use tokio::runtime::{Builder, Handle, Runtime};

static BULK: OnceLock<Runtime> = OnceLock::new();

pub fn bulk() -> Option<Handle> {
    BULK.get().map(|runtime| runtime.handle().clone())
}

/// With `threads` there is one pool of that size for everything.
pub fn run<T>(threads: Option<NonZero<u16>>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let build = |threads| match threads {
        ..=1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    };
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    if threads.is_none() && cores > 1 {
        drop(BULK.set(build(cores)?));
    }
    let runtime = build(threads.map_or(cores / 2, |threads| threads.get().into()))?;
    let result = runtime.block_on(work);
    // A read of standard input cannot be cancelled, so it must not be waited for.
    runtime.shutdown_background();
    result
}
