//! Summing a stretch of a frame, for the few checksums that cannot be updated.

use lb_common::{checksum::Sum, link::LARGEST_MTU, word::rounds};

use crate::{
    frame::{Context, Frame},
    subprogram::subprogram,
};

type Chunk = [u64; 16];
const CHUNK: usize = size_of::<Chunk>();

/// The sum of `length` bytes from `offset`, which are at most [`LARGEST_MTU`].
#[inline(always)]
pub fn sum(frame: &Frame, offset: usize, length: usize) -> Sum {
    Sum::of(stretch(frame.context, offset as u32, (offset + length) as u32))
}

subprogram! {
    weir_sum: fn stretch(context: Context, from: u32, to: u32) -> u32 {
        let (mut sum, mut at) = (Sum::ZERO, from);
        for _ in rounds(usize::from(LARGEST_MTU) / CHUNK) {
            if at >= to {
                break;
            }
            sum = sum + Sum::of(chunk(context, at, to - at));
            at += CHUNK as u32;
        }
        sum.fold().into()
    }
}

subprogram! {
    weir_sum_chunk: fn chunk(context: Context, offset: u32, at_most: u32) -> u32 {
        let mut chunk = Chunk::default();
        Frame::new(context).load(offset as usize, &mut chunk, at_most as usize);
        chunk.iter().fold(Sum::ZERO, |sum, &word| sum + Sum::of_word(word)).fold().into()
    }
}
