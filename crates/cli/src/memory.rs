//! The allocator.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// For commands that run for long. The allocator returns freed memory to the system only in passing, so an idle process
/// would keep its peak.
pub async fn keep_returning() {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        mimalloc::collect(false);
    }
}
