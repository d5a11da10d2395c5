//! Making a program's own [arrays](lb_common::array), and loading it with them.
//!
//! aya gives a global the size of its section, in a map that cannot be mapped. So the sections are
//! resized in a copy of the object, and aya is handed maps of our own making through pins.

use std::collections::HashMap;

use anyhow::{Context, Result};
use aya::{Ebpf, EbpfLoader};
use lb_common::array::{Array, Lengths};
use object::{LittleEndian, elf::SectionHeader64, read::elf::ElfFile64};

use super::{mapped::Mapped, pins::Pins, program::OBJECT};

#[derive(Default)]
pub struct Arrays {
    pub lengths: Lengths,
    maps: HashMap<Array, Mapped>,
}

fn section(array: Array) -> String {
    format!(".bss.{array:?}")
}

impl Arrays {
    /// Makes one with room for `length` zeroed `T`s.
    pub fn make<T>(&mut self, array: Array, length: usize) -> Result<()> {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        let length = array.fixed_length().unwrap_or(length as u32);
        self.lengths[array as usize] = length;
        self.maps.insert(array, Mapped::whole(length.max(1) * size_of::<T>() as u32)?);
        Ok(())
    }

    /// aya fills them with zeros, so they are to be written after this.
    pub fn load(&self, loader: EbpfLoader, pins: &Pins) -> Result<Ebpf> {
        let names: Vec<_> =
            self.maps.keys().map(|&array| (section(array), format!("array-{array:?}"))).collect();
        let mut loader = loader;
        for ((section, pin), map) in names.iter().zip(self.maps.values()) {
            pins.remove(pin)?;
            map.pin(&pins.path(pin))?;
            loader.map_pin_path(section, pins.path(pin));
        }
        let object = loader.load(bytemuck::cast_slice(&self.resized_object()?));
        names.iter().try_for_each(|(_, pin)| pins.remove(pin))?;
        object.context("cannot make the program's maps")
    }

    /// In words, so that it is aligned.
    fn resized_object(&self) -> Result<Vec<u64>> {
        let file = ElfFile64::<LittleEndian>::parse(OBJECT)?;
        let mut words = bytemuck::pod_collect_to_vec(OBJECT);
        for (&array, map) in &self.maps {
            let found =
                file.elf_section_table().section_by_name(LittleEndian, section(array).as_bytes());
            let (_, header): (_, &SectionHeader64<_>) =
                found.context("the BPF object lacks an array")?;
            let size_at = (&raw const header.sh_size).addr() - OBJECT.as_ptr().addr();
            words[size_at / 8] = size_of_val(map.words()) as u64;
        }
        Ok(words)
    }

    pub fn take(&mut self, array: Array) -> Mapped {
        self.maps.remove(&array).expect("each array is made, and taken once")
    }
}
