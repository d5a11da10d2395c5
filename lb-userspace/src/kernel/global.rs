//! An array that is a global variable of the program's.
//!
//! Such a map cannot be mapped, so it is written whole. A reader may see a mix of old and new bytes,
//! which is harmless where what stays in use stays the same.

use anyhow::{Context, Result, bail};
use aya::maps::{Array, Map, MapData};
use bytemuck::Pod;

pub struct Global<T: Pod, const LENGTH: usize> {
    map: Array<MapData, Whole<T, LENGTH>>,
    written: Vec<T>,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Whole<T, const LENGTH: usize>([T; LENGTH]);

// SAFETY: it is nothing but plain data.
unsafe impl<T: Pod, const LENGTH: usize> aya::Pod for Whole<T, LENGTH> {}

impl<T: Pod + PartialEq, const LENGTH: usize> Global<T, LENGTH> {
    pub fn take(object: &mut aya::Ebpf, section: &str) -> Result<Self> {
        let Some(map @ Map::Array(_)) = object.take_map(section) else {
            bail!("the BPF object has no section {section}");
        };
        Ok(Self { map: map.try_into()?, written: Vec::new() })
    }

    /// Zeros follow `values`.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        if self.written != values {
            let mut whole = values.to_vec();
            whole.resize(LENGTH, T::zeroed());
            // SAFETY: it has that many, and `Whole` is transparent.
            let whole = unsafe { &*whole.as_ptr().cast::<Whole<T, LENGTH>>() };
            self.map.set(0, whole, 0).context("cannot write a global array")?;
            self.written = values.to_vec();
        }
        Ok(())
    }
}
