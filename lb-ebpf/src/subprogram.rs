//! Functions that the verifier checks once, rather than along every path that calls them.

/// A value that fits the one integer that a subprogram may return.
pub trait Scalar {
    fn into_bits(self) -> u32;
    fn from_bits(bits: u32) -> Self;
}

impl Scalar for bool {
    #[inline(always)]
    fn into_bits(self) -> u32 {
        self.into()
    }

    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        bits != 0
    }
}

impl Scalar for u32 {
    #[inline(always)]
    fn into_bits(self) -> u32 {
        self
    }

    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        bits
    }
}

impl Scalar for Option<()> {
    #[inline(always)]
    fn into_bits(self) -> u32 {
        self.is_some().into()
    }

    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        (bits != 0).then_some(())
    }
}

/// Defines a global BPF function named `$symbol`, and `$name` to call it by.
///
/// It takes the program's context or integers, and after the `;` references to plain data that is
/// wholly initialised. The verifier assumes that those may be null, so they are checked. It must
/// use every argument, or the compiler stops passing it.
macro_rules! subprogram {
    ($(#[$doc:meta])* $symbol:ident: $visibility:vis fn $name:ident(
        $($value:ident: $value_type:ty),* $(; $($place:ident: &mut $place_type:ty),*)?
    ) -> $output:ty $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name($($value: $value_type,)* $($($place: &mut $place_type),*)?) -> $output {
            #[inline(always)]
            fn body($($value: $value_type,)* $($($place: &mut $place_type),*)?) -> $output $body

            #[inline(never)]
            #[unsafe(no_mangle)]
            extern "C" fn $symbol($($value: $value_type,)* $($($place: *mut $place_type),*)?) -> u32 {
                $($(
                    // SAFETY: the only caller passes a reference.
                    let Some($place) = (unsafe { $place.as_mut() }) else { return 0 };
                )*)?
                $crate::subprogram::Scalar::into_bits(body($($value,)* $($($place),*)?))
            }

            $crate::subprogram::Scalar::from_bits($symbol($($value,)* $($($place),*)?))
        }
    };
}

pub(crate) use subprogram;
