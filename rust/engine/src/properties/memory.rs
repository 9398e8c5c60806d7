//! Counts each thread's allocations, so that tests can bound them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    live: isize,
    pub peak: isize,
    /// Freed or not: a measure of copying that does not depend on the machine's speed.
    pub total: isize,
}

const NONE: Usage = Usage { live: 0, peak: 0, total: 0 };

thread_local!(static USAGE: Cell<Usage> = const { Cell::new(NONE) });

fn note(change: isize) {
    let Usage { live, peak, total } = USAGE.get();
    let live = live + change;
    USAGE.set(Usage { live, peak: peak.max(live), total: total + change.max(0) });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed unchanged to the system's allocator, and `note` does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(-(layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.set(NONE);
    (work(), USAGE.get())
}
