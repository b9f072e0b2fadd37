//! Long lists come in pages. Each has a `next`, which the following request gives as `after`.

use crate::server::transport::error::HttpError;

const DEFAULT_PAGE_SIZE: usize = 100;
pub const MAX_PAGE_SIZE: usize = 1_000;

pub(super) fn page_size(asked: Option<usize>) -> Result<usize, HttpError> {
    Some(asked.unwrap_or(DEFAULT_PAGE_SIZE))
        .filter(|size| (1..=MAX_PAGE_SIZE).contains(size))
        .ok_or_else(|| HttpError::bad_request(format!("`page_size` must be from 1 to {MAX_PAGE_SIZE}")))
}
