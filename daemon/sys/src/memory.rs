//! The C library's heap.

/// Returns the free pages in the middle of the heap to the kernel. glibc does not do that by itself.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes the allocator's own locks, and touches only memory that is not allocated.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
