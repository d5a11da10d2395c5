//! The program's own [arrays](lb_common::array). The daemon sets their lengths as it loads it.

use core::arch::asm;

use lb_common::{
    array::Array,
    backend::{Backend, Guess, Repliers},
    directory::Entry,
    link::{Arrival, Link},
    net::Address,
    service::{Listener, Member, Service, Vip, Weight},
    word::{Word, opaque},
};

use crate::maps;

/// The index as an offset that the verifier knows to lie within the array.
#[inline(always)]
fn bounded(array: Array, index: u32) -> Option<usize> {
    match array.fixed_length() {
        Some(length) => (index < length).then_some(index as usize),
        None => Some(opaque(index as usize))
            .filter(|&index| index < maps::settings().lengths[array as usize] as usize),
    }
}

macro_rules! arrays {
    ($($get:ident in $array:ident: $value:ty,)*) => {
        /// Where the entries lie, for the few that are written.
        pub mod places {
            use super::*;
            $(
                #[inline(always)]
                pub fn $get(index: u32) -> Option<*mut $value> {
                    #[unsafe(export_name = concat!("weir_", stringify!($get)))]
                    #[unsafe(link_section = concat!(".bss.", stringify!($array)))]
                    static mut START: u64 = 0;

                    let index = bounded(Array::$array, index)?;
                    let start: *mut $value;
                    // SAFETY: the loader makes the section that long. The compiler must not know
                    // whose address this is, or it would take the array for one word.
                    unsafe {
                        asm!("{} = {} ll", out(reg) start, sym START, options(nomem, nostack));
                        core::hint::assert_unchecked(!start.add(index).is_null());
                        Some(start.add(index))
                    }
                }
            )*
        }
        $(
            #[inline(always)]
            pub fn $get(index: u32) -> Option<&'static $value> {
                // SAFETY: it outlives the program, and the daemon writes whole words.
                places::$get(index).map(|place| unsafe { &*place })
            }
        )*
    };
}

arrays! {
    vip in Vips: Entry<Vip>,
    listener in Listeners: Listener,
    service in Services: Service,
    source in Sources: u64,
    arrival in Arrivals: Entry<Arrival>,
    link in Links: Link,
    address in Addresses: Address,
    backend in Backends: Backend,
    pool in Pools: Word,
    member in Members: Member,
    weight in Weights: Weight,
    repliers in Repliers: Repliers,
    guess in Guesses: Guess,
    turns in Turns: Word,
}
