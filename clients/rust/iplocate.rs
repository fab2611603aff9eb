//! Conveniences for the iplocate service.
