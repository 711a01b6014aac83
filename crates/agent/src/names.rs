//! Names that other programs rely on are declared with this macro, so that a test can list them.

/// Declares string constants, and one more with the list of them all.
#[macro_export]
macro_rules! public_names {
    ($list:ident: $($(#[$comment:meta])* $name:ident = $text:literal;)*) => {
        $($(#[$comment])* pub const $name: &str = $text;)*
        pub const $list: &[&str] = &[$($name),*];
    };
}
