//! Every format and convention, and files as people save them.
