mod captures;
mod measuring;
