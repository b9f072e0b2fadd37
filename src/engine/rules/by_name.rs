//! The hash table of the rule tree. Callers only look things up in it and never add to it, so its
//! hash need not withstand crafted collisions.

use std::collections::HashMap;

pub type ByName<V> = HashMap<Box<[u8]>, V, foldhash::fast::FixedState>;
