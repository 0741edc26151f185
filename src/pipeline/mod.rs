//! The way of one incident, from trigger to delivery.
