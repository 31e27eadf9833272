//! A parser for each format.

pub mod biosnoop;
pub mod blkparse;
pub mod blktrace;
pub mod foreign;
pub mod ftrace;
pub mod iolog;
pub mod latency_log;
mod own_csv;
mod published;
pub mod table;
mod table_row;
