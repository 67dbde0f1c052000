//! CPU throttling for calls that compute for a long time.
//!
//! Yielding alone is not enough: with fifty such calls, every other task would wait behind fifty time
//! slices at each of its steps. So after its first few slices, a call must reserve each one.
//! Reservations leave one processor free, and go round-robin by [`Pacer`], not by call.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use wasmtime::{Store, UpdateDeadline};

/// How long a guest runs before it lets other tasks have the thread.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(2);
pub(crate) const FREE_SLICES: u32 = 10;
/// The first tick can come at once, and a short call should not have to yield.
const FIRST_TICKS: u64 = 2;

pub(crate) struct CpuThrottle {
    /// The time between two reservations.
    gap: Duration,
    next_free: Mutex<Instant>,
}

impl CpuThrottle {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        // On a single processor, throttled calls get half of the time.
        let gap = if cores == 1 { TIME_SLICE * 2 } else { TIME_SLICE / (cores - 1) };
        Self { gap, next_free: Mutex::new(Instant::now()) }
    }
}

/// The calls that share a pacer hold one reservation at a time between them.
pub struct Pacer {
    throttle: Arc<CpuThrottle>,
    queue: tokio::sync::Mutex<()>,
}

impl Pacer {
    pub(crate) fn new(throttle: &Arc<CpuThrottle>) -> Arc<Self> {
        Arc::new(Self { throttle: Arc::clone(throttle), queue: Default::default() })
    }

    /// Makes the store's guest yield after each slice, unless `is_exempt` returns true.
    pub(crate) fn attach<T: 'static>(
        self: Arc<Self>,
        store: &mut Store<T>,
        is_exempt: fn(&mut T) -> bool,
    ) {
        store.set_epoch_deadline(FIRST_TICKS);
        let mut slices = 0;
        store.epoch_deadline_callback(move |mut store| {
            if is_exempt(store.data_mut()) {
                return Ok(UpdateDeadline::Continue(FIRST_TICKS));
            }
            slices += 1;
            let throttled = (slices > FREE_SLICES).then(|| Arc::clone(&self));
            // wasmtime's own yield reschedules at once and starves tokio's timers, the deadline among them.
            let pause = async {
                tokio::task::yield_now().await;
                if let Some(pacer) = throttled {
                    pacer.reserve_slice().await;
                }
            };
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(pause)))
        });
    }

    pub(crate) async fn reserve_slice(&self) {
        let _first = self.queue.lock().await;
        let now = Instant::now();
        let at = {
            let mut next_free = self.throttle.next_free.lock();
            let at = now.max(*next_free);
            *next_free = at + self.throttle.gap;
            at
        };
        // The timer counts in whole milliseconds.
        if at > now + Duration::from_millis(1) {
            sleep_until(at).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use wasmtime::{Caller, Config, Engine, Func, Instance, Module};

    use super::*;

    #[tokio::test]
    async fn spinning_calls_wait_for_their_slices_and_each_pacer_reserves_one_at_a_time() {
        let engine = Engine::new(Config::new().epoch_interruption(true)).unwrap();
        let spinner =
            r#"(import "" "" (func $tick)) (func $spin (loop call $tick br 0)) (start $spin)"#;
        let module = Module::new(&engine, wat::parse_str(spinner).unwrap()).unwrap();
        let spin = async |pacer: &Arc<Pacer>| {
            let mut store = Store::new(&engine, ());
            Arc::clone(pacer).attach(&mut store, |()| false);
            let tick =
                Func::wrap(&mut store, |caller: Caller<'_, ()>| caller.engine().increment_epoch());
            Instance::new_async(&mut store, &module, &[tick.into()]).await
        };
        let reserved_until = Instant::now() + Duration::from_hours(1);
        let throttle = Arc::new(CpuThrottle { gap: TIME_SLICE, next_free: reserved_until.into() });
        let [busy, other] = [(); 2].map(|()| Pacer::new(&throttle));
        let mut calls = [&busy, &busy, &busy, &other].map(|pacer| Box::pin(spin(pacer)));
        for _ in 0..FREE_SLICES * 10 {
            assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
        }
        assert_eq!(*throttle.next_free.lock(), reserved_until + TIME_SLICE * 2);
    }
}
