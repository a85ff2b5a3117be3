//! A place in a log, which stays true through rotations and restarts.

use crate::{eve::LONGEST_LINE, logs::Log};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::{fs::File, os::unix::fs::FileExt};

const BATCH: usize = 256 << 10;

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Place {
    /// The start of the file, which holds a time. Names move on, and inode numbers are used again.
    /// With none, the place is before the oldest file.
    start: Option<String>,
    offset: u64,
}

fn start_of(file: &File) -> Option<String> {
    let mut bytes = [0; 96];
    file.read_exact_at(&mut bytes, 0).ok().map(|()| String::from_utf8_lossy(&bytes).into())
}

impl Place {
    pub fn end_of(log: &Log) -> Result<Self> {
        let newest = log.open_until(|file| start_of(file).is_some())?.pop();
        let place =
            |file: File| Some(Self { start: Some(start_of(&file)?), offset: file.metadata().ok()?.len() });
        Ok(newest.and_then(place).unwrap_or_default())
    }

    /// The file that it is in, and the newer ones, newest first. If its own has gone, it moves to the oldest.
    fn files(&mut self, log: &Log, gaps: &mut u64) -> Result<Vec<File>> {
        let mut files = log.open_until(|file| self.start.is_some() && start_of(file) == self.start)?;
        files.retain(|file| start_of(file).is_some());
        if let Some(start) = files.last().map(start_of).filter(|start| *start != self.start) {
            *gaps += u64::from(self.start.is_some());
            *self = Self { start, offset: 0 };
        }
        // A power cut may have taken the file's end.
        if files.last().and_then(|file| file.metadata().ok()).is_some_and(|about| about.len() < self.offset) {
            self.offset = 0;
        }
        Ok(files)
    }

    pub fn waiting(&self, log: &Log) -> u64 {
        let mut place = self.clone();
        let files = place.files(log, &mut 0).unwrap_or_default();
        files
            .iter()
            .flat_map(File::metadata)
            .map(|about| about.len())
            .sum::<u64>()
            .saturating_sub(place.offset)
    }

    /// Hands over the next whole lines, and moves past them. It counts a gap if the log has removed some unread.
    pub fn read(&mut self, log: &Log, gaps: &mut u64, mut take: impl FnMut(&[u8])) -> Result<()> {
        let (mut files, mut line, mut total) = (self.files(log, gaps)?, Vec::new(), 0);
        while let Some(mut file) = files.pop() {
            file.seek(SeekFrom::Start(self.offset))?;
            let mut reader = BufReader::with_capacity(1 << 16, file);
            loop {
                line.clear();
                let length = (&mut reader).take(LONGEST_LINE as u64).read_until(b'\n', &mut line)?;
                if !line.ends_with(b"\n") && length < LONGEST_LINE {
                    break;
                }
                take(&line);
                (self.offset, total) = (self.offset + length as u64, total + length);
                if total >= BATCH {
                    return Ok(());
                }
            }
            // Once a newer file exists, this one is finished.
            if let Some(newer) = files.last() {
                *self = Self { start: start_of(newer), offset: 0 };
            }
        }
        Ok(())
    }
}
