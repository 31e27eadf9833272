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
mod row;
pub mod table;
