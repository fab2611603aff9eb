//! Runs disk and CPU work off the async threads, and hands a task's panic to its owner.

use tokio::task::JoinError;

use super::Fault;

/// Runs `work` on the blocking pool. Its panic becomes the caller's. Once begun, it finishes even
/// if the caller is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match joined(tokio::task::spawn_blocking(work).await) {
        Ok(value) => value,
        // The runtime is about to drop the caller too.
        Err(_) => std::future::pending().await,
    }
}

/// What a task returned. Its panic becomes the caller's, and only a shutdown cancels one that is awaited.
pub fn joined<T>(ended: Result<T, JoinError>) -> Result<T, Fault> {
    ended.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Fault::shutting_down(),
    })
}
