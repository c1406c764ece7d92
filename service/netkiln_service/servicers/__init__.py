"""Servicers only convert, call and convert. They are written once, for any transport."""
